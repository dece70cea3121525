"""The audit's conclusions: `judge` decides, `wording` and `report` say it, `findings` stores it."""
