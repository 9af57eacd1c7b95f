from kilocast.cli import main

raise SystemExit(main())
