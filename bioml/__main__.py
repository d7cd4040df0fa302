from bioml.cli import main

raise SystemExit(main())
