{{- /* An upgrade keeps both, since old and new pods must work together. */}}
{{- if not .Values.tokenSecret }}
{{- $old := lookup "v1" "Secret" .Release.Namespace "offshoot-token" }}
apiVersion: v1
kind: Secret
metadata:
  name: offshoot-token
  labels: {{- include "offshoot.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $old | quote }}
{{- end }}
{{- if not .Values.nodes.tlsSecret }}
{{- $old := lookup "v1" "Secret" .Release.Namespace "offshoot-nodes-tls" }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: offshoot-nodes-tls
  labels: {{- include "offshoot.labels" . | nindent 4 }}
data:
{{- if $old }}
  {{- toYaml $old.data | nindent 2 }}
{{- else }}
  {{- $authority := genCA "Offshoot nodes" 3650 }}
  {{- $certificate := genSignedCert "offshoot-nodes" nil (list "offshoot-nodes") 3650 $authority }}
  ca.crt: {{ $authority.Cert | b64enc }}
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
{{- end }}
{{- end }}
