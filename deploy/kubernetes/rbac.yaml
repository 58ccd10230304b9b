# The minimum permissions that Tolvo needs in a project's namespace. Apply them with:
#   kubectl apply --namespace NAMESPACE --filename rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tolvo
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tolvo
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, watch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Uploads and outputs need pods/exec, and port forwarding needs pods/portforward. If you remove either rule,
  # jobs that need it are routed to other clusters.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  # ConfigMaps hold each attempt's ticket and script. An imported manifest can also bring its own.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, list, watch, delete]}
  # Secrets hold a job's secrets and access token. An imported manifest can also bring its own. Remove this
  # rule to refuse such jobs.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  # A Service gives the pods of a multi-node job their DNS names. Remove this rule to refuse such jobs.
  - {apiGroups: [""], resources: [services], verbs: [create]}
  # Events show why a Job has no pod, and whether a Job whose creation was never confirmed has existed.
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  # Resource quotas show how much the namespace may still use.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  # These show whether the queue exists, why Kueue holds a Job back, and its position in the queue. Remove
  # these three rules if the cluster has no Kueue.
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
  - {apiGroups: [visibility.kueue.x-k8s.io], resources: [localqueues/pendingworkloads], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tolvo
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tolvo}
subjects:
  - {kind: ServiceAccount, name: tolvo}
