#cloud-config
# A build that is killed must not leave a GPU machine running, so each boot arms a timer.
# "shutdown -h +120" would power off at once here, because logind has not started yet. The timer's
# files are under /run, so they do not get into the image.
bootcmd:
  - |
    unit=/run/systemd/system/build-deadline
    printf '%s\n' '[Service]' 'ExecStart=/bin/systemctl poweroff' >$unit.service
    printf '%s\n' '[Timer]' OnBootSec=120min AccuracySec=1 >$unit.timer
    systemctl start --no-block build-deadline.timer
