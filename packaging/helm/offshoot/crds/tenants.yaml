apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.offshoot.internal
spec:
  group: offshoot.internal
  scope: Namespaced
  names: {kind: Tenant, plural: tenants, singular: tenant, categories: [offshoot]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: ".status.conditions[0].reason"}
        - {name: Ready, type: integer, jsonPath: .status.readyNodes}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Sandboxes, type: integer, jsonPath: .status.used.sandboxes}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 64}
            spec:
              type: object
              description: The fields of POST /v1/tenants, and the keys.
              default: {}
              properties:
                quota:
                  type: object
                  properties:
                    sandboxes: {type: integer, minimum: 0}
                    memory_mib: {type: integer, minimum: 0}
                    store_mib: {type: integer, minimum: 0}
                default_ttl_secs: {type: integer, minimum: 0}
                max_ttl_secs: {type: integer, minimum: 0}
                network:
                  type: object
                  properties:
                    egress: {type: string, enum: [none, public, allow, deny]}
                    allow: {type: array, items: {type: string}}
                    deny: {type: array, items: {type: string}}
                folders: {type: array, maxItems: 64, items: {type: string}}
                may_build: {type: boolean}
                keys:
                  type: array
                  maxItems: 256
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [id]
                  items:
                    type: object
                    required: [id, sha256]
                    properties:
                      id: {type: string, pattern: "^[A-Za-z0-9_-]{1,64}$"}
                      sha256: {type: string, pattern: "^[0-9a-f]{64}$", description: Of a random token of at least 16 characters.}
                      created_at_unix: {type: integer, minimum: 0}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                nodes: {type: integer}
                readyNodes: {type: integer, description: The nodes on which it holds as it is now.}
                used:
                  type: object
                  properties:
                    sandboxes: {type: integer}
                    memory_mib: {type: integer}
                    store_mib: {type: integer}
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
