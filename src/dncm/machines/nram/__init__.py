"""The Neural Random-Access Machine."""
