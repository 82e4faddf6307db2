variable "variant" {
  type    = string
  default = "nvidia"
  validation {
    condition     = contains(["nvidia", "rocm"], var.variant)
    error_message = "The variant must be nvidia or rocm."
  }
}

variable "region" {
  type    = string
  default = "us-east-1"
}

variable "copy_to" {
  description = "More regions that get the image."
  type        = list(string)
  default     = []
}

variable "instance_type" {
  description = "The build machine. It needs a GPU, because the last step runs the gate."
  type        = string
  default     = "g6.xlarge"
}

variable "gpu" {
  description = "The model that the build machine has, as its driver names it."
  type        = string
  default     = "L4"
}

locals {
  name        = "provisioner-${var.variant}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  environment = [for name, value in local.versions : "${name}=${value}"]
  as_root     = "sudo env DEBIAN_FRONTEND=noninteractive {{ .Vars }} bash {{ .Path }}"
}

source "amazon-ebs" "runner" {
  ami_name      = local.name
  ami_regions   = var.copy_to
  region        = var.region
  instance_type = var.instance_type
  ssh_username  = "ubuntu"

  ssh_clear_authorized_keys                 = true
  temporary_security_group_source_public_ip = true

  # A build that is killed must not leave a GPU machine running.
  shutdown_behavior = "terminate"
  user_data         = <<-EOT
    #cloud-config
    bootcmd:
      - shutdown -h +120
  EOT

  source_ami_filter {
    owners      = ["099720109477"] # Canonical
    most_recent = true
    filters = {
      name = "ubuntu/images/hvm-ssd-gp3/ubuntu-${local.versions.UBUNTU}-amd64-server-*"
    }
  }

  launch_block_device_mappings {
    device_name           = "/dev/sda1"
    volume_size           = 60
    volume_type           = "gp3"
    delete_on_termination = true
  }

  tags = merge(local.versions, { Name = local.name })
}

build {
  sources = ["source.amazon-ebs.runner"]

  provisioner "shell" {
    execute_command  = local.as_root
    environment_vars = local.environment
    scripts = [
      "${path.root}/steps/base.sh",
      "${path.root}/steps/${var.variant}.sh",
      "${path.root}/steps/runner.sh",
    ]
  }

  # The gate must see the driver as a boot loads it.
  provisioner "shell" {
    inline            = ["sudo reboot"]
    expect_disconnect = true
    skip_clean        = true
  }

  provisioner "file" {
    source       = "${path.root}/../provisioner/boot/gpu.sh"
    destination  = "/tmp/gpu.sh"
    pause_before = "45s"
    max_retries  = 5
  }

  provisioner "shell" {
    execute_command  = local.as_root
    environment_vars = ["MODEL=${lower(var.gpu)}"]
    script           = "${path.root}/steps/gate.sh"
  }
}
