"""Tasks for the Neural Random-Access Machine, each with its teacher and its proof."""
