apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: snapshots.offshoot.internal
spec:
  group: offshoot.internal
  scope: Namespaced
  names: {kind: Snapshot, plural: snapshots, singular: snapshot, categories: [offshoot]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: ".status.conditions[0].reason"}
        - {name: Ready, type: integer, jsonPath: .status.readyNodes}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 64}
            spec:
              type: object
              x-kubernetes-validations:
                - {rule: has(self.recipe) != has(self.pull), message: give either recipe or pull}
              properties:
                recipe: {type: string, description: The text of a recipe.toml.}
                pull: {type: string, description: "Where `offshoot push` has put it: a registry's reference or a URL."}
                shared: {type: boolean, description: Whether every tenant may spawn from it.}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                nodes: {type: integer}
                readyNodes: {type: integer, description: The nodes on which it holds as it is now.}
                made:
                  type: object
                  description: What came of the last build or pull.
                  properties:
                    source: {type: string}
                    revision: {type: string}
                    error: {type: string}
                    failedAtUnix: {type: integer}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
