"""The parser of remote requests, on anything that a broker could deliver."""

import time

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from paho.mqtt.client import MQTTMessage

from edgesight import limits
from edgesight.errors import InputError
from edgesight.remote import protocol

TOPICS = protocol.RpcTopics("home.1/eyes")
REPLIES = TOPICS.new_replies()
TENSORS = arrays(st.sampled_from(["uint8", "int8", "float32", "int64"]), array_shapes(max_dims=4, max_side=4))


def request(topic=REPLIES, correlation=b"1", seconds=5):
    message = MQTTMessage()
    message.properties = protocol.request_properties(topic, correlation, seconds)
    return message


@settings(max_examples=300)
@given(st.integers(0, len(REPLIES)), st.integers(0, 3), st.text(max_size=4))
@example(len(REPLIES), 0, "\n")
@example(len(REPLIES), 0, "/set")
@example(len(REPLIES) - 1, 1, "#")
@example(4, 1, "x")
def test_only_reply_topics_are_accepted(at, removed, inserted):
    topic = REPLIES[:at] + inserted + REPLIES[at + removed :]
    parent, _, token = topic.rpartition("/")
    if parent == "home.1/eyes-remote/v1/reply" and len(token) == 32 and set(token) <= set("0123456789abcdef"):
        assert protocol.read_sender(request(topic), TOPICS).topic == topic
    else:
        with pytest.raises(InputError, match="response topic"):
            protocol.read_sender(request(topic), TOPICS)


def test_a_message_with_no_properties_is_refused():
    with pytest.raises(InputError, match="response topic"):
        protocol.read_sender(MQTTMessage(), TOPICS)


@given(st.binary(max_size=40), st.integers(0, 2**32 - 1))
def test_correlation_and_expiry_are_bounded(correlation, seconds):
    message = request(correlation=correlation, seconds=seconds)
    if not 1 <= len(correlation) <= 16:
        with pytest.raises(InputError, match="correlation"):
            protocol.read_sender(message, TOPICS)
        return
    sender = protocol.read_sender(message, TOPICS)
    assert sender.correlation == correlation
    assert sender.expiry <= time.monotonic() + min(seconds, limits.REQUEST_SECONDS)


@given(st.lists(TENSORS, min_size=1, max_size=4))
def test_tensors_survive_the_trip(tensors):
    arrived = protocol.unpack(protocol.pack(tensors), [(each.dtype.name, each.shape) for each in tensors])
    for got, sent in zip(arrived, tensors, strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)


@given(TENSORS, st.binary(max_size=16))
def test_any_payload_is_a_tensor_or_a_clear_refusal(tensor, payload):
    layout = [(tensor.dtype.name, tensor.shape)]
    if len(payload) == tensor.nbytes:
        assert protocol.pack(protocol.unpack(payload, layout)) == payload
    else:
        with pytest.raises(InputError, match=f"{len(payload)} bytes where the model has {tensor.nbytes}"):
            protocol.unpack(payload, layout)


@given(st.text(min_size=1, max_size=400))
@example("first\nWARNING forged \x1b[2J" + "x" * 400)
def test_a_refusal_is_one_short_line(text):
    reply = request()
    reply.properties.UserProperty = (protocol.REFUSAL, text)
    refusal = protocol.refusal_of(reply)
    assert refusal.isprintable()
    assert 0 < len(refusal) <= protocol.REFUSAL_LENGTH
