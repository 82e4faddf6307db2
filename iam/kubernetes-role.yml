# All that provisioner needs in a namespace. docs/kubernetes.md shows how to bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: provisioner
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # A pod gets its runner this way. kubectl needs the first verb or the second, by its protocol.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # These two say why a pod is not running. The second is only for k8s-queue.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
