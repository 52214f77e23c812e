{{- define "offshoot.selector" -}}
app.kubernetes.io/name: offshoot
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "offshoot.labels" -}}
app.kubernetes.io/name: offshoot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{- define "offshoot.image" -}}
{{- $repository := required "set image.repository to where you have pushed Offshoot's image" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (toString (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "offshoot.tokenSecret" -}}
{{ .Values.tokenSecret | default "offshoot-token" }}
{{- end }}

{{- define "offshoot.nodesSecret" -}}
{{ .Values.nodes.tlsSecret | default "offshoot-nodes-tls" }}
{{- end }}
