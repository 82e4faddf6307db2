"""AWS's Free plan, on which a new account begins, and which has no GPU machine."""

from provisioner.backends.ec2.api import Ec2Api

# EC2 gives these words with a code that many other faults share.
REFUSAL = "not eligible for Free Tier"
REMEDY = (
    "The account is on AWS's Free plan: upgrade to the Paid plan, under Billing in the console."
)


def is_on_it(api: Ec2Api) -> bool:
    # The service has only this one endpoint.
    state = api.call_service("freetier", "us-east-1", lambda plans: plans.get_account_plan_state())
    return bool(state["accountPlanType"] == "FREE")
