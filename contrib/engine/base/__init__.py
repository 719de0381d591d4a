"""What all of the engine needs: settings, names, and the link to Luigi."""
