apiVersion: v1
kind: ServiceAccount
metadata:
  name: offshoot-gateway
  labels: {{- include "offshoot.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.gateway.serviceAccountAnnotations | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offshoot-gateway
  labels: {{- include "offshoot.labels" . | nindent 4 }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [offshoot.internal]
    resources: [tenants]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [offshoot.internal]
    resources: [snapshots]
    verbs: [get, list, update]
  - apiGroups: [offshoot.internal]
    resources: [tenants/status, snapshots/status]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offshoot-gateway
  labels: {{- include "offshoot.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: offshoot-gateway}
subjects:
  - {kind: ServiceAccount, name: offshoot-gateway, namespace: {{ .Release.Namespace | quote }}}
---
# A gateway asks whether a lost node still exists.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot-gateway-{{ .Release.Namespace }}
  labels: {{- include "offshoot.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: offshoot-gateway-{{ .Release.Namespace }}
  labels: {{- include "offshoot.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: offshoot-gateway-{{ .Release.Namespace }}}
subjects:
  - {kind: ServiceAccount, name: offshoot-gateway, namespace: {{ .Release.Namespace | quote }}}
