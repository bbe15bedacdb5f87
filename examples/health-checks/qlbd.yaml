# SPDX-License-Identifier: GPL-2.0-only
# /etc/qlb/qlbd.yaml, with several checks for one service. See qlbd.yaml(5).

services:
  web:
    sni: www.example.org
    path: /healthz
    interval: 5s
    # After a failure, try again sooner, so that three failures take less time.
    retry-interval: 1s
    # The backup serves an error page, and would never pass.
    check-backups: false
    # A backend must pass all of these. Each inherits the keys above.
    check:
      - {check: http3, status: 200, body: ready}
      - {check: https, status: [200, 204]}
      # Creating /etc/qlb/down/web/be1 takes be1 out.
      - {check: command, command: [/usr/bin/test, "!", -e, "/etc/qlb/down/{service}/{backend}"]}
