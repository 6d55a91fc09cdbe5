#!/bin/sh
# A whole client: JSON lines on the socket. Run it as: stepwatch run -- examples/plain_client.sh
stepwatch post <<'LINES'
{"type":"hello","run":"plain","metrics":["accuracy"]}
{"type":"batch","split":"valid","scalars":{"loss":0.7},"tensors":{"logits":[[2,1,0],[0,1,2]],"target":[0,1]}}
{"type":"end_split","split":"valid","id":1}
{"type":"end"}
LINES
