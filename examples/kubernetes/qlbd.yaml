# SPDX-License-Identifier: GPL-2.0-only OR MIT
# /etc/qlb/qlbd.yaml on a balancer outside the cluster. In a pod, qlbd needs no settings.
discover:
  api-server: https://192.0.2.100:6443
