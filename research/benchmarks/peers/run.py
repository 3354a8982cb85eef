"""Run a job and print its result: python run.py MODULE.FUNCTION JSON_ARGUMENTS."""

import json
import sys
from pkgutil import resolve_name

if __name__ == "__main__":
    print(json.dumps(resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))))
