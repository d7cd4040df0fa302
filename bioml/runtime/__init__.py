"""What any part needs: configs, errors, files, progress, devices and compiling."""
