{{ include "trimtab.rbac" . }}
