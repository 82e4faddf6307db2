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
  description = "The build machine. By default, the variant's own in the table below."
  type        = string
  default     = null
}

variable "gpu" {
  description = "The model that the build machine has, as its driver names it. Empty skips the gate."
  type        = string
  default     = null
}

locals {
  # EC2 no longer lists a machine with an AMD GPU, so the ROCm image is built without one.
  builders = {
    nvidia = { instance_type = "g6.xlarge", gpu = "L4" }
    rocm   = { instance_type = "m7i.2xlarge", gpu = "" }
  }
  instance_type = coalesce(var.instance_type, local.builders[var.variant].instance_type)
  gpu           = var.gpu == null ? local.builders[var.variant].gpu : var.gpu

  name        = "provisioner-${var.variant}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  environment = [for name, value in merge(local.versions, { VARIANT = var.variant }) : "${name}=${value}"]
  as_root     = "sudo env DEBIAN_FRONTEND=noninteractive {{ .Vars }} bash {{ .Path }}"
}

source "amazon-ebs" "runner" {
  ami_name      = local.name
  ami_regions   = var.copy_to
  region        = var.region
  instance_type = local.instance_type
  ssh_username  = "ubuntu"

  ssh_clear_authorized_keys                 = true
  temporary_security_group_source_public_ip = true

  # A build that is killed must not leave a GPU machine running.
  shutdown_behavior = "terminate"
  user_data_file    = "${path.root}/user-data.yml"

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
      "${path.root}/steps/kernel.sh",
    ]
  }

  # A driver is built for the kernel that is running.
  provisioner "shell" {
    inline            = ["sudo reboot"]
    expect_disconnect = true
    skip_clean        = true
  }

  provisioner "shell" {
    execute_command  = local.as_root
    environment_vars = local.environment
    pause_before     = "45s"
    scripts = [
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
    environment_vars = ["MODEL=${lower(local.gpu)}"]
    script           = "${path.root}/steps/gate.sh"
  }
}
