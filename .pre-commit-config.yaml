# The hooks run the tools of the active environment (`pip install ".[dev]"`), so they need no network.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --force-exclude
        language: unsupported
        types_or: [python, pyi]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: unsupported
        types_or: [python, pyi, markdown]
        require_serial: true
      - id: mypy
        name: mypy
        entry: mypy
        language: unsupported
        types: [python]
        pass_filenames: false
      - id: lint-imports
        name: lint-imports
        entry: lint-imports
        language: unsupported
        types: [python]
        pass_filenames: false
