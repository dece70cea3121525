"""How closely can a vehicle that obfuscates its location still be tracked?"""
