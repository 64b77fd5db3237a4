blueprint:
  name: edgesight alert with a picture
  description: Tells a phone of an alert, with its picture. The place, label, mode and hours are in edgesight's config.
  domain: automation
  homeassistant:
    min_version: 2024.11.0
  input:
    alert:
      name: Alert
      description: Its event entity.
      selector:
        entity:
          filter: {domain: event, integration: mqtt}
    notify:
      name: Phone
      description: Its action, such as notify.mobile_app_my_phone.
      selector: {text: {}}
    page:
      name: The address of edgesight's page
      description: >-
        Optional. With [pictures], the phone then fetches the picture there, and not through Home Assistant.
      default: ""
      selector: {text: {}}

mode: queued

variables:
  alert: !input alert
  page: !input page

triggers:
  # No `not_from` or `not_to`: before 2026.8, those drop an event in the same millisecond as the last.
  - trigger: state
    entity_id: !input alert

conditions:
  # Only a new event counts. The entity shows its last one again when the device returns.
  - condition: template
    value_template: >-
      {% set before, after = trigger.from_state, trigger.to_state %}
      {{ before is not none and after is not none
         and before.state != 'unavailable' and after.state not in ('unavailable', 'unknown')
         and before.attributes.get('id') != after.attributes.get('id') }}
  - condition: template
    value_template: "{{ trigger.to_state.attributes.event_type == 'alert' }}"

actions:
  - variables:
      event: "{{ dict(trigger.to_state.attributes) | to_json | from_json }}"
      # The alert's image entity has the same name as its event entity, or else the same id.
      picture: >-
        {{ device_entities(device_id(alert)) | select('match', 'image')
           | select('is_state_attr', 'friendly_name', state_attr(alert, 'friendly_name'))
           | first | default(alert | replace('event.', 'image.', 1)) }}
  - action: !input notify
    data:
      title: "{{ event.camera }}"
      message: "{{ event.message }}"
      data:
        # No query string, which the iPhone app would escape.
        image: >-
          {{ page.rstrip('/') ~ '/pictures/' ~ event.picture if page and event.get('picture')
             else '/api/image_proxy/' ~ picture }}
        tag: "edgesight-{{ event.id }}"
        # An idle Android phone would otherwise get it late, when the picture is a later alert's.
        ttl: 0
        priority: high
