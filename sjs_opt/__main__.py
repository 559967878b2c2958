import sys

from sjs_opt.cli import main

sys.exit(main())
