{{ include "trimtab.monitoring" . }}
