RATE = 132  # installed_package
