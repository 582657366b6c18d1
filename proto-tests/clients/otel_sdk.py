"""Logs each JSON line on standard input with the OpenTelemetry SDK.

The argument is a JSON object of the exporter's options. A line's `log` is the body,
and its other members are the attributes.
"""

import json
import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource

SPAN = trace.SpanContext(
    trace_id=0x5B8EFFF798038103D269B633813FC60C,
    span_id=0xEEE19B7EC3C1B174,
    is_remote=False,
)


def main() -> None:
    options = json.loads(sys.argv[1])
    compression = Compression(options.pop("compression", "none"))
    exporter = OTLPLogExporter(compression=compression, timeout=60, **options)
    provider = LoggerProvider(resource=Resource.create({"service.name": "checkout"}))
    # The SDK drops what does not fit its queue.
    provider.add_log_record_processor(
        BatchLogRecordProcessor(
            exporter, schedule_delay_millis=100, max_queue_size=1_000_000
        )
    )
    logger = provider.get_logger("shop.cart", "1.2.3")
    context = trace.set_span_in_context(trace.NonRecordingSpan(SPAN))
    for line in sys.stdin:
        attributes = json.loads(line)
        logger.emit(
            body=attributes.pop("log"),
            attributes=attributes,
            severity_number=SeverityNumber.WARN,
            severity_text="WARN",
            context=context,
        )
    provider.force_flush()
    provider.shutdown()


if __name__ == "__main__":
    main()
