title: provisioner
description: Start, list and delete CI runners.
stage: GA
includedPermissions:
  # start
  - compute.disks.create
  - compute.disks.setLabels
  - compute.images.get
  - compute.images.getFromFamily
  - compute.images.useReadOnly
  - compute.instances.create
  - compute.instances.get
  - compute.instances.getSerialPortOutput
  - compute.instances.setLabels
  - compute.instances.setMetadata
  - compute.instances.setServiceAccount
  - compute.subnetworks.use
  - compute.subnetworks.useExternalIp
  - compute.zoneOperations.get
  - compute.reservations.list
  # prices
  - compute.advice.capacityHistory
  # stop, list and reap
  - compute.globalOperations.list
  - compute.instances.delete
  - compute.instances.list
  # doctor
  - compute.acceleratorTypes.get
  - compute.machineTypes.get
  - compute.projects.get
  - compute.regions.get
  - compute.subnetworks.get
