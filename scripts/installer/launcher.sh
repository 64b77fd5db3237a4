#!/bin/sh
# The installed edgesight command. It finds the models and, under sudo, the passwords that the service finds.
export EDGESIGHT_MIRROR="${EDGESIGHT_MIRROR:-/opt/edgesight/models}"
if [ -r /etc/credstore ]; then
    export CREDENTIALS_DIRECTORY="${CREDENTIALS_DIRECTORY:-/etc/credstore}"
fi
exec /opt/edgesight/current/bin/edgesight "$@"
