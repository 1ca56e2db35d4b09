"""The agents that the harness and the command know by name. Imports nothing, to start fast."""

# name: (public class and preset, what it is)
AGENTS = {
    "bd-rgp": ("BDRGP", "dual control over recursive GPs, at constant cost a step"),
    "bd-fgp": ("BDFGP", "dual control over an exact GP"),
    "gp-imc": ("GPIMC", "internal model control with a variance limit"),
    "gp-mpc": ("GPMPC", "predictive control of any plant, from cold and within limits"),
    "bd-rgp-paper": ("BDRGP.paper", "BD-RGP as published"),
    "bd-fgp-paper": ("BDFGP.paper", "BD-FGP as published"),
    "gp-imc-paper": ("GPIMC.paper", "GP-IMC as published"),
    "pid": ("PID", "PID with anti-windup, tuned on counted samples"),
    "relay": ("RelayTuner", "relay auto-tuner, then a PID by the AMIGO rules"),
    "robust-pid": ("RobustPID", "the best robust PID, designed on the true plant"),
    "str": ("STR", "linear self-tuning regulator"),
    "ppo": ("PPO", "Stable-Baselines3 PPO (needs the rl extra)"),
    "sac": ("SAC", "Stable-Baselines3 SAC (needs the rl extra)"),
    "td3": ("TD3", "Stable-Baselines3 TD3 (needs the rl extra)"),
    "oracle": ("Oracle", "control with the true plant: the floor"),
}
