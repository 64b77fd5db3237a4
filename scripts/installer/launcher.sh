#!/bin/sh
# The installed edgesight command. Like the service, it finds the models that the installer fetched.
export EDGESIGHT_MIRROR="${EDGESIGHT_MIRROR:-/opt/edgesight/models}"
exec /opt/edgesight/current/bin/edgesight "$@"
