import sys

from stepprof.cli import main

sys.exit(main())
