"""Text as users type it, turned into settings, requests and selections. Makes no call."""
