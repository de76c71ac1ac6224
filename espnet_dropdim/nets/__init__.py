"""The classes that ESPnet builds."""
