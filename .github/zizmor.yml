rules:
  # The examples use ./provisioner, the form that act and actionlint also understand.
  self-repository:
    disable: true
