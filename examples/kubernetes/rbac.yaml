# SPDX-License-Identifier: GPL-2.0-only OR MIT
# All that qlbd needs: to list and watch the EndpointSlices of one namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: qlbd
  namespace: web
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: qlbd
  namespace: web
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: qlbd
  namespace: web
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: qlbd}
subjects:
  - {kind: ServiceAccount, name: qlbd, namespace: web}
---
# Only for a balancer outside the cluster. Kubernetes fills in a token that lasts until this is deleted.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: qlbd-token
  namespace: web
  annotations: {kubernetes.io/service-account.name: qlbd}
