import sys

from pytest_cassette_llm.cli import main

sys.exit(main())
