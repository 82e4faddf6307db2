"""Makes each call to AWS count only if its reply is whole, in time, and of the expected shape.

botocore reads any well-formed page, such as a proxy's, as a success with no fields.
"""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from botocore import exceptions as boto

from provisioner.errors import NoAnswer, ProvisionerError
from provisioner.runtime.shape import fits
from provisioner.runtime.threads import call_within

_WHOLE_CALL_S = 30

_INSTANCE = {
    "InstanceId": str,
    "InstanceType": str,
    "State": {"Name": str},
    "LaunchTime": datetime,
    "Tags": ([{"Key": str}], None),
}
_RESERVATION = dict.fromkeys(("CapacityReservationId", "InstanceType", "State"), str)
_CREDENTIALS = {
    **dict.fromkeys(("AccessKeyId", "SecretAccessKey", "SessionToken"), str),
    "Expiration": datetime,
}
_SPOT_PRICE = {"AvailabilityZone": str, "SpotPrice": str, "Timestamp": datetime}
# For each service, this has every method that we call and the shape of its reply.
SHAPES: dict[str, dict[str, object]] = {
    "ec2": {
        "run_instances": {"Instances": [_INSTANCE]},
        "terminate_instances": {"TerminatingInstances": [{"InstanceId": str}]},
        "describe_instances": {"Reservations": [{"Instances": [_INSTANCE]}]},
        "get_console_output": ({"InstanceId": str}, {"Output": str}),
        "describe_regions": {"Regions": [{"RegionName": str}]},
        "describe_images": {"Images": [{"ImageId": str}]},
        "describe_subnets": {"Subnets": [{"SubnetId": str, "AvailabilityZone": str}]},
        "describe_route_tables": {"RouteTables": [{"VpcId": str}]},
        "describe_instance_types": {"InstanceTypes": [{"InstanceType": str}]},
        "describe_instance_type_offerings": {"InstanceTypeOfferings": [{"Location": str}]},
        "describe_capacity_reservations": {"CapacityReservations": [_RESERVATION]},
        "describe_spot_price_history": {"SpotPriceHistory": [_SPOT_PRICE]},
    },
    "ssm": {"get_parameters": {"Parameters": [{"Value": str}]}},
    "sts": {
        "get_caller_identity": {"Arn": str},
        "assume_role_with_web_identity": {"Credentials": _CREDENTIALS},
    },
    "freetier": {"get_account_plan_state": {"accountPlanType": str}},
    "pricing": {"get_products": {"PriceList": [str]}},
    "service-quotas": {"get_service_quota": {"Quota": {"Value": (float, int), "QuotaName": str}}},
}
# These calls need the rights in store-policy.json.
STORE_SHAPES: dict[str, dict[str, object]] = {
    "s3": {
        "get_bucket_location": {"LocationConstraint": (str, None)},
        "get_object": {"ETag": str},
        "list_objects_v2": {"KeyCount": int, "Contents": ([{"Key": str}], None)},
        "delete_object": {},
        "put_object": {"ETag": str},
        "get_public_access_block": {"PublicAccessBlockConfiguration": dict},
        "get_bucket_lifecycle_configuration": {"Rules": [{"Status": str}]},
        "get_bucket_tagging": {"TagSet": [{"Key": str, "Value": str}]},
    },
}
# Only init makes these calls, with a person's own login, so the role's policy lacks them.
_STACK_ID = {"StackId": str}
SET_UP_SHAPES: dict[str, dict[str, object]] = {
    "cloudformation": {
        "describe_stacks": {"Stacks": [{"StackStatus": str}]},
        "describe_stack_events": {"StackEvents": [{"ResourceStatus": str}]},
        "get_template": {"TemplateBody": (str, dict)},
        "create_stack": _STACK_ID,
        "update_stack": _STACK_ID,
        "delete_stack": {},
    },
    "iam": {
        "get_open_id_connect_provider": {"Url": str},
        "get_instance_profile": {"InstanceProfile": {"Roles": [{"Arn": str}]}},
    },
    "secretsmanager": {"get_secret_value": {"SecretString": str}, "put_secret_value": {"ARN": str}},
    "service-quotas": {
        "list_requested_service_quota_change_history": {
            "RequestedQuotas": (
                [{"Status": str, "QuotaCode": str, "DesiredValue": (float, int)}],
                None,
            )
        },
        "request_service_quota_increase": {"RequestedQuota": {"Status": str}},
    },
}


def check_replies_of(client: Any, service: str, region: str) -> None:
    """Wraps the client's methods. Paginators call those, so each page is checked by itself."""
    for shapes in (SHAPES, STORE_SHAPES, SET_UP_SHAPES):
        for name, shape in shapes.get(service, {}).items():
            setattr(client, name, partial(_checked, getattr(client, name), shape, region))


def unusable(region: str) -> NoAnswer:
    return NoAnswer(f"AWS in {region} gave no usable answer; a proxy may have answered instead.")


def _checked(method: Callable[..., Any], shape: object, region: str, **parameters: Any) -> Any:
    try:
        reply = call_within(_WHOLE_CALL_S, f"AWS in {region}", partial(method, **parameters))
    except (boto.BotoCoreError, boto.ClientError, ProvisionerError):
        raise
    except Exception:  # botocore's parsers raise all kinds of errors for a reply that misleads.
        raise unusable(region) from None
    if not fits(reply, shape):
        raise unusable(region)
    return reply
