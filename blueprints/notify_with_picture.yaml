blueprint:
  name: edgesight notification with a picture
  description: Tells a phone, with the event's picture, when something enters a zone or stays in it.
  domain: automation
  homeassistant:
    min_version: 2024.11.0
  input:
    events:
      name: Camera
      description: Its event entity.
      selector:
        entity:
          filter: {domain: event, integration: mqtt}
    zone:
      name: Zone
      description: As it is named in edgesight's config.
      selector: {text: {}}
    picture:
      name: The zone's snapshot
      selector:
        entity:
          filter: {domain: image, integration: mqtt}
    label:
      name: Label
      description: Such as person, or a group. Leave it empty for any.
      default: person
      selector: {text: {}}
    event_type:
      name: When it
      default: enter
      selector:
        select:
          options:
            - {value: enter, label: Enters the zone}
            - {value: dwell, label: Has stayed for the zone's dwell time}
    after:
      name: From
      description: The hours may run over midnight. Two equal times mean all day.
      default: "00:00:00"
      selector: {time: {}}
    before:
      name: Until
      default: "00:00:00"
      selector: {time: {}}
    notify:
      name: Phone
      description: Its action, such as notify.mobile_app_my_phone.
      selector: {text: {}}
    page:
      name: The address of edgesight's page
      description: >-
        Optional. With [pictures], the phone then fetches that event's own picture there, and not the zone's
        latest through Home Assistant.
      default: ""
      selector: {text: {}}

mode: queued

variables:
  zone: !input zone
  label: !input label
  event_type: !input event_type
  picture: !input picture
  page: !input page

triggers:
  # No `not_from` or `not_to`: before 2026.8, those drop an event in the same millisecond as the last.
  - trigger: state
    entity_id: !input events

conditions:
  # Only a new event counts. The entity shows its last one again when the device returns.
  - condition: template
    value_template: >-
      {% set before, after = trigger.from_state, trigger.to_state %}
      {{ before is not none and after is not none
         and before.state != 'unavailable' and after.state not in ('unavailable', 'unknown')
         and before.attributes.get('id') != after.attributes.get('id') }}
  # What was there already, such as a parked car after a restart, didn't arrive.
  - condition: template
    value_template: >-
      {% set event = trigger.to_state.attributes %}
      {{ event.event_type == event_type and event.get('arrived', true)
         and event.get('zone', '') | lower == zone | string | trim | lower
         and label | string | trim | lower in ('', event.label | lower) }}
  - condition: time
    after: !input after
    before: !input before

actions:
  - variables:
      event: "{{ dict(trigger.to_state.attributes) | to_json | from_json }}"
  - action: !input notify
    data:
      title: "{{ event.camera }}"
      message: >-
        {{ event.label | capitalize }}
        {{ 'entered' if event.type == 'enter' else 'is still in' }} {{ event.zone }}
      data:
        # No query string, which the iPhone app would escape.
        image: >-
          {{ page.rstrip('/') ~ '/pictures/' ~ event.picture if page and event.get('picture')
             else '/api/image_proxy/' ~ picture }}
        tag: "edgesight-{{ event.track }}"
        # An idle Android phone would otherwise get it late, when the snapshot is another event's.
        ttl: 0
        priority: high
