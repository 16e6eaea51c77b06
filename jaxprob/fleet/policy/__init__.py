"""The one service rule, and the alerts and reasons that go with it."""
