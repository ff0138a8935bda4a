import sys

from cntkpy.cli import main

sys.exit(main())
