# Every version that goes into the image. The runner is left out on purpose: GitHub refuses old
# ones, so each build takes the latest.

packer {
  required_version = ">= 1.11"
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "1.3.9"
    }
  }
}

locals {
  versions = {
    UBUNTU = "noble-24.04"
    # A branch. Ubuntu keeps only its newest build, and the fabric manager that matches it.
    NVIDIA_DRIVER     = "580"
    CONTAINER_TOOLKIT = "1.18.2-1"
    AMDGPU_DRIVER     = "6.4.3"
    ROCM              = "6.4.3"
    # The series of Ubuntu's long-term kernel, which that driver supports.
    ROCM_KERNEL = "6.8"
  }
}
