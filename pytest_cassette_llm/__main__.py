"""`python -m pytest_cassette_llm` runs the `llm-cassette` command."""

import sys

from pytest_cassette_llm.cli import main

sys.exit(main())
