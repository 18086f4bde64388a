{{/* Takes a list of the root context and the part's name. */}}
{{- define "secondpass.labels" -}}
app.kubernetes.io/name: secondpass
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* A part's one file, which is the policy or the console's access file. */}}
{{- define "secondpass.file" -}}
{{- $values := (first .).Values }}
{{- if eq (last .) "console" }}
{{- required "the console needs --set-file console.access=access.yaml" $values.console.access }}
{{- else }}
{{- required "give the policy with --set-file policy=policy.yaml" $values.policy }}
{{- end }}
{{- end }}

{{/* A part's variables, as YAML. Its own come before the shared ones, and those before the chart's. */}}
{{- define "secondpass.env" -}}
{{- $values := (first .).Values }}
{{- $part := index $values (last .) }}
{{- $env := dict "SECONDPASS_PREFIX" $values.kafka.prefix "SECONDPASS_JSON" "true" }}
{{- $_ := set $env "SECONDPASS_BROKER" (required "set kafka.brokers" $values.kafka.brokers) }}
{{- if eq (last .) "console" }}
{{- $_ := set $env "SECONDPASS_CONSOLE_HOST" "0.0.0.0" }}
{{- $_ := set $env "SECONDPASS_CONSOLE_PORT" "8080" }}
{{- $_ := set $env "SECONDPASS_CONSOLE_URL" (required "set console.url" $part.url) }}
{{- $_ := set $env "SECONDPASS_CONSOLE_ACCESS" "/etc/secondpass/config/file.yaml" }}
{{- $_ := required "console.secret must name a Secret with SECONDPASS_CONSOLE_SECRET" $part.secret }}
{{- $_ := set $env "SECONDPASS_INDEX_DIR" "/var/cache/secondpass/index" }}
{{- else }}
{{- $_ := set $env "SECONDPASS_ROLE" (last .) }}
{{- $_ := set $env "SECONDPASS_MONITOR" "0.0.0.0:9464" }}
{{- $_ := set $env "SECONDPASS_POLICY" "/etc/secondpass/config/file.yaml" }}
{{- with $part.workers }}{{ $_ := set $env "SECONDPASS_WORKERS" . }}{{ end }}
{{- end }}
{{- if eq (last .) "gate" }}
{{- with $part.erasable }}{{ $_ := set $env "SECONDPASS_ERASABLE" . }}{{ end }}
{{- if ($part.disk).size }}{{ $_ := set $env "SECONDPASS_STATE_DIR" "/var/lib/secondpass/state" }}{{ end }}
{{- $services := list }}
{{- range $name, $target := $values.services }}
{{- $services = append $services (printf "%s=%s" $name $target) }}
{{- end }}
{{- with $services }}{{ $_ := set $env "SECONDPASS_SERVICE" (join " " .) }}{{ end }}
{{- with $values.console.url }}{{ $_ := set $env "SECONDPASS_CONSOLE_URL" . }}{{ end }}
{{- end }}
{{- if $values.kafka.caSecret }}
{{- $_ := set $env "SECONDPASS_TLS_CA" "/etc/secondpass/ca/ca.crt" }}
{{- end }}
{{- if $part.certSecret }}
{{- $_ := set $env "SECONDPASS_TLS_CERT" "/etc/secondpass/cert/tls.crt" }}
{{- $_ := set $env "SECONDPASS_TLS_KEY" "/etc/secondpass/cert/tls.key" }}
{{- end }}
{{- range $name, $value := mergeOverwrite $env $values.env $part.env }}
- name: {{ $name }}
  value: {{ $value | toString | quote }}
{{- end }}
{{- end }}
