{{ include "trimtab.crds" . }}
