from sparkpool.cli.main import main

raise SystemExit(main())
