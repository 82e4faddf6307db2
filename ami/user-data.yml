#cloud-config
# A build that is killed must not leave a GPU machine running, so each boot arms a timer.
# "shutdown -h +120" would power off at once here, because logind has not started yet. The timer
# exists only in memory, so it does not get into the image.
bootcmd:
  - systemd-run --no-block --on-active=120min --timer-property=AccuracySec=1 systemctl poweroff
