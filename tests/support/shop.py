"""A user's own schema, in the files that they would have."""

import functools
import tempfile
from pathlib import Path

from google.protobuf import message_factory

import shardwire as sw
from shardwire.schema import schema_of

FILES = {
    "shop/money.proto": 'syntax = "proto3"; package shop; message Money { int64 cents = 1; }',
    "shop/order.proto": """
        syntax = "proto3"; package shop;
        import "google/protobuf/duration.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        import "shop/money.proto";
        message Order {
          enum State { option allow_alias = true; OPEN = 0; PAID = 1; SETTLED = 1; LOST = -4; }
          message Line {
            string item = 1; int32 index = 2; repeated State past = 3; google.protobuf.Timestamp sent = 4;
          }
          int64 id = 1;
          google.protobuf.Timestamp placed = 2;
          google.protobuf.Duration waited = 3;
          google.protobuf.DoubleValue rebate = 4;
          google.protobuf.StringValue remark = 5;
          State state = 6;
          map<string, string> labels = 7;
          map<int32, Money> prices = 8;
          repeated Line lines = 9;
          oneof payer { string name = 10; int64 account = 11; }
          google.protobuf.BytesValue token = 12;
          repeated google.protobuf.Duration delays = 13;
          map<bool, double> odds = 14;
          optional State hoped = 15;
        }
    """,
}


def write_protos(folder):
    for name, text in FILES.items():
        (Path(folder) / name).parent.mkdir(exist_ok=True)
        (Path(folder) / name).write_text(text)
    return Path(folder) / "shop/order.proto"


@functools.cache
def order_types():
    """Our class and Google's."""
    with tempfile.TemporaryDirectory() as folder:
        ours = sw.message_type("shop.Order", descriptors=write_protos(folder))
    return ours, message_factory.GetMessageClass(schema_of(ours).descriptor)


def random_order(rng):
    order = order_types()[1](id=rng.randrange(3), state=rng.choice([0, 1, -4, 77]))

    def sometimes():
        return rng.random() < 0.4

    if sometimes():
        order.placed.FromNanoseconds(rng.choice([0, -1, rng.randrange(-(2**63) + 1, 2**63)]))
    if sometimes():
        order.waited.FromNanoseconds(rng.choice([0, -1, rng.randrange(-(2**63) + 1, 2**63)]))
    if sometimes():
        order.rebate.value = rng.choice([0, 0.5])
    if sometimes():
        order.remark.value = rng.choice(["", "é"])
    if sometimes():
        order.token.value = rng.choice([b"", b"\n\x01\xff"])
    if sometimes():
        order.hoped = rng.choice([0, 1])
    for key in rng.sample("abc", rng.randrange(3)):
        order.labels[key] = rng.choice(["", "x"])
    for key in rng.sample([0, -1, 5], rng.randrange(3)):
        order.prices[key].cents = rng.randrange(2)
    for _ in range(rng.randrange(3)):
        line = order.lines.add(item=rng.choice("pq"), index=9, past=rng.choices([0, 1, 8], k=rng.randrange(3)))
        if sometimes():
            line.sent.seconds = 5
        order.delays.add(nanos=-3)
    return order


def decoded(orders):
    return sw.decode(order_types()[0], [order.SerializeToString() for order in orders])
