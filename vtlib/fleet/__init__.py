"""What a fleet needs: the risks, the audit and `protect`."""
