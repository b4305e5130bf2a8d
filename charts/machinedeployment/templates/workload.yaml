{{ include "trimtab.workload" . }}
