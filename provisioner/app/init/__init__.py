"""Init takes a repository from an AWS account to a first GPU job."""
