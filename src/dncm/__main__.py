import sys

from dncm.cli.main import main

sys.exit(main())
