#!/bin/bash
# A hub and two devices, each with a key of its own, in a temporary folder. The devices store their
# readings and forward them, a dashboard shows the latest, and commands expire. hub.ini has the rights.
#
#     PATH=$PWD/build/release/bin:$PATH examples/fleet/fleet.sh
set -euo pipefail

folder=$(mktemp -d)
started=()
finish() {
    if ((${#started[@]})); then kill "${started[@]}" || true; fi
    wait
    rm -r "$folder"
}
trap finish EXIT
cp "$(dirname "$0")/hub.ini" "$folder"
cd "$folder"

start_broker() {
    mkfifo ready
    buskerd --http off --log-level warning "$@" >ready &
    started+=($!)
    read -r <ready
    rm ready
}

# at_hub WHO COMMAND..., and on_device WHICH COMMAND...
at_hub() { busker -s ipc://hub.sock --server-key keys/hub --identity "keys/$1" "${@:2}"; }
on_device() { busker -s "ipc://$1.sock" "${@:2}"; }

# A real device would leave this running, without --once.
forward() {
    on_device "$1" --identity "keys/$1" forward stream:readings ipc://hub.sock stream:readings \
        --hub-key keys/hub --group hub --once
}

dashboard() {
    for key in fan.speed pump.pressure pump.alarm; do
        echo "  $key: $(at_hub dashboard get stream:readings $key 2>/dev/null || echo none)"
    done
}

mkdir keys devices
for name in hub operator dashboard pump fan; do busker keygen keys/$name >/dev/null; done
cp keys/pump keys/fan devices
for device in pump fan; do
    start_broker --listen ipc://$device.sock --data $device-data
    on_device $device retain stream:readings --acked >/dev/null
done

echo "The devices take readings while there is no hub."
on_device pump pub stream:readings --key pump.pressure "2.1 bar"
on_device pump pub stream:readings --key pump.pressure "3.9 bar"
on_device pump pub stream:readings --key pump.alarm "too high"
on_device fan pub stream:readings --key fan.speed "900 rpm"

echo "The hub starts, and they forward them. The dashboard shows:"
start_broker --config hub.ini
at_hub operator retain stream:readings --latest --age 7d >/dev/null
forward pump
forward fan
dashboard

echo "The fan can neither write the pump's values nor read its commands."
at_hub fan pub stream:readings --key pump.pressure "0 bar" && exit 1
at_hub fan sub stream:commands.pump --count 0 && exit 1

echo "Two commands wait for the pump, and one expires. The pump runs:"
at_hub operator pub stream:commands.pump --expires 100ms "  reboot"
at_hub operator pub stream:commands.pump --expires 1h "  open the valve"
sleep 0.2
at_hub pump sub stream:commands.pump --group run --count 1

echo "Its pressure falls, and it deletes its alarm. The dashboard shows:"
on_device pump pub stream:readings --key pump.pressure "2.0 bar"
on_device pump pub stream:readings --key pump.alarm --delete
forward pump
dashboard
